"""The passes that take a specialised program down to plain tensor expressions."""

from anyfold.passes.infer_types import infer_types
from anyfold.passes.inline import inline

FRONT_PASSES = (
    infer_types,  # first: the others need every type
    inline,
)
