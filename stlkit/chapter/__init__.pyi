from .first_cell import set_up as set_up
from .given import GivenRun as GivenRun
from .given import find_run as find_run
from .given import note_source as note_source
from .parameters import begin as begin
from .training import announce as announce
from .training import choose_device as choose_device
from .training import run_folder as run_folder
