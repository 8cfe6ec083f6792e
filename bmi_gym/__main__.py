"""`python -m bmi_gym`"""

from bmi_gym.cli import main

main()
