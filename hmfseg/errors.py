"""Every error that a user can cause. The command line prints each as one line."""


class HmfsegError(Exception):
    """The root of all errors that hmfseg raises on purpose."""


class UsageError(HmfsegError, ValueError):
    """An option, or a combination of options, has no meaning."""


class ArgumentError(UsageError, TypeError):
    """A function of the library was given an unknown keyword, or an argument of the wrong type."""


class InputError(HmfsegError, ValueError):
    """An image, mask or legend cannot be used."""


class ScaleError(InputError):
    """An image's stated scale puts its values beyond the type of the training images."""


class LimitError(InputError):
    """The input is past a limit stated in `hmfseg.limits`."""


class OutputError(HmfsegError):
    """A result cannot be written, or would replace something."""


class MissingExtraError(HmfsegError):
    """A file or a command needs a library that is not installed."""


class ModelFileError(HmfsegError):
    """A model file is missing, foreign, damaged or from a newer release."""


class WeightsError(HmfsegError):
    """A pretrained network cannot be fetched or used, or is not the one of training."""


class ClusterError(HmfsegError):
    """A Dask cluster cannot be reached, or cannot do the work."""


class TrainingWarning(UserWarning):
    """Something in the training data looks wrong, but may be right, so training goes on."""


class UnfamiliarWarning(UserWarning):
    """Much of an image is unlike anything in training, so its labels may be wrong."""


class FieldError(HmfsegError, ValueError):
    """A Field cannot be built, or cannot answer what it was asked."""


class PrecedenceError(FieldError):
    """The predecessors form a cycle, or are not nodes listed earlier."""


class ShapeError(FieldError):
    """A transition or a likelihood has the wrong shape."""


class ProbabilityError(FieldError):
    """A distribution is negative or does not sum to 1, or a log likelihood is NaN or +inf."""


class ImpossibleEvidenceError(FieldError):
    """No configuration of states can produce the observations."""


class TooLargeError(FieldError):
    """A table or an exact chain is past a limit stated in `hmfseg.limits`."""
