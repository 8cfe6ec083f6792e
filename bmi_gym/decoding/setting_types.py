"""The type and the description of each setting that several decoders have."""

from typing import Annotated

from pydantic import Field

from bmi_gym.settings import Count, Duration, Fraction, Index, NonNegative, Positive, Seconds

type SearchBounds = dict[str, tuple[float, float]]
"""The lowest and highest value of each setting that `tune` varies."""

GAIN_BOUNDS: SearchBounds = {"gain": (0.5, 2.5)}
KALMAN_BOUNDS = GAIN_BOUNDS | {"smoothing_s": (0.1, 5.0)}
HALF_LIFE_BOUNDS: SearchBounds = {"half_life_s": (10.0, 300.0)}


def _describe_field(description: str) -> object:
    return Field(description=description)


Gain = Annotated[Positive, _describe_field("Scales the decoded action.")]
PriorSmoothing = Annotated[
    Duration, _describe_field("Time constant of the intended action. Longer is smoother.")
]
OutputSmoothing = Annotated[
    Duration, _describe_field("Time constant of the low-pass filter on the output.")
]
ReactionTime = Annotated[
    Seconds, _describe_field("Time after the go cue before the subject is assumed to move.")
]
HalfLife = Annotated[
    Positive, _describe_field("Age at which a sample has half its initial weight.")
]
BatchDuration = Annotated[
    NonNegative, _describe_field("The decoder changes at the first end of a trial after this long.")
]
Recalibrate = Annotated[bool, _describe_field("Whether it gets a new calibration block each day.")]
Agility = Annotated[Positive, _describe_field("Scales the fitted process noise. Less is smoother.")]
RestingHalfLife = Annotated[
    Positive, _describe_field("Half-life of the channels' resting means, which are subtracted.")
]

# Goal filters.
GoalSpeed = Annotated[Positive, _describe_field("Length of the action towards a distant goal.")]
GoalTrust = Annotated[
    Positive,
    _describe_field("Scales each bin's log-likelihood, since the noise is autocorrelated."),
]
GoalDiffusion = Annotated[
    NonNegative, _describe_field("SD of a goal's random walk over one second, in reaches.")
]
GoalJumpRate = Annotated[
    NonNegative, _describe_field("Assumed rate of goal changes within a trial.")
]
GoalRecall = Annotated[
    Fraction, _describe_field("Probability that a new goal is one of the recent targets.")
]
MeanReactionTime = Annotated[Duration, _describe_field("The subject's mean reaction time.")]
FeedbackLag = Annotated[
    Seconds, _describe_field("Assumed delay of the subject's view of the effector.")
]
SlowingDistance = Annotated[
    Positive,
    _describe_field("The subject and the effector slow down within this distance, in reaches."),
]

# Network training.
Epochs = Annotated[Positive, _describe_field("Passes over the data.")]
MinSteps = Annotated[Count, _describe_field("Minimum number of gradient steps.")]
MaxSteps = Annotated[Count, _describe_field("Maximum number of gradient steps.")]
BatchSize = Annotated[int, Field(ge=1, le=4096), _describe_field("Windows in each step.")]
WindowDuration = Annotated[Duration, _describe_field("Length of a window.")]
LearningRate = Annotated[float, Field(gt=0, le=1), _describe_field("AdamW's peak learning rate.")]
WeightDecay = Annotated[
    NonNegative, _describe_field("AdamW's decay, relative to the learning rate.")
]
Seed = Annotated[Index, _describe_field("Sets the initial weights, the windows and the dropout.")]
Device = Annotated[str, _describe_field('The torch device for training, such as "cuda".')]
