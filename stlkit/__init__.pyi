from . import losses as losses
from . import transforms as transforms
from .audit.comparing import compare as compare
from .audit.reporting import equivariance_error as equivariance_error
from .data import Images as Images
from .data import domain_batches as domain_batches
from .data import load_images as load_images
from .evaluation import knn_probe as knn_probe
from .evaluation import linear_probe as linear_probe
from .losses.stl import STLLoss as STLLoss
from .methods.method import Batch as Batch
from .methods.method import Method as Method
from .report import equivariance_report as equivariance_report
from .training import Run as Run
from .training import load_run as load_run
from .training import train as train
from .transforms.augmentation import aligned_views as aligned_views

__version__: str
