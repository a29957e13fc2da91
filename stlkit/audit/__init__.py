"""What does a model keep? These are the functions behind four commands of the same names.

A model is a `Run`, a run's folder, the name of shipped weights, or ``"timm:NAME"``. Data is a
source for `load_images`.
"""

from stlkit.audit.embedding import embed
from stlkit.audit.labelling import label
from stlkit.audit.reporting import report
from stlkit.audit.scoring import evaluate

__all__ = ["embed", "evaluate", "label", "report"]
