"""Gymnasium environments for coadaptive brain-machine interfaces.

Importing the package registers the environments. The names in `__init__.pyi` load on first use.
"""

import pkgutil

import lazy_loader

from bmi_gym.ids import IDS, register_id

# `agents/` and `baselines/` are beside this directory in a checkout, and inside it once installed.
__path__ = pkgutil.extend_path(__path__, __name__)
__version__ = "0.1.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

for _id in IDS:
    register_id(_id)
