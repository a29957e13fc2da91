"""What does a model keep? These are the functions behind three commands of the same names.

A model is a `Run`, a run's folder, the name of shipped weights, or ``"timm:NAME"``. Data is a
source for `load_images`.
"""

from stlkit.audit.embedding import embed
from stlkit.audit.page import report
from stlkit.audit.scores import evaluate

__all__ = ["embed", "evaluate", "report"]
