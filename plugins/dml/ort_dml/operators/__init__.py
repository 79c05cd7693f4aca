"""DirectML's operator descriptions, which builders write and the marshaller reads."""

from ort_dml.operators.base import *  # noqa: F403
from ort_dml.operators.elementwise import *  # noqa: F403
from ort_dml.operators.sequences import *  # noqa: F403
from ort_dml.operators.structured import *  # noqa: F403
