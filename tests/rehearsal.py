"""A kernel's startup file, which puts a notebook on the stand-in for a GPU.

`make test` runs the smoke book this way. A cell then fails if it mixes devices, if it asks the
device for float64, or if it trains or convolves many images on the CPU.
"""


def _rehearse():
    import os
    import sys
    import warnings
    from contextlib import ExitStack
    from pathlib import Path

    import torch
    from IPython import get_ipython
    from torch.optim.optimizer import register_optimizer_step_pre_hook

    sys.path.append(str(Path(os.environ["PYTHONSTARTUP"]).parent))
    import second_device

    from stlkit.support import devices

    def refuse_training(optimizer, *_):
        weights = optimizer.param_groups[0]["params"]
        if weights[0].is_cpu and not isinstance(optimizer, torch.optim.LBFGS):  # a linear probe
            raise RuntimeError("This network is trained on the CPU, beside an idle GPU.")

    def refuse_convolving(module, inputs):
        if torch.compiler.is_compiling():  # an export traces on the CPU, with no real batch
            return
        if isinstance(module, torch.nn.Conv2d) and inputs[0].is_cpu and len(inputs[0]) > 32:
            raise RuntimeError(f"{len(inputs[0])} images are encoded beside an idle GPU.")

    register_optimizer_step_pre_hook(refuse_training)
    torch.nn.modules.module.register_module_forward_pre_hook(refuse_convolving)
    warnings.filterwarnings("ignore", "for .*copying from a non-meta")
    devices.choose_device = second_device.preferring_it(devices.choose_device)
    held = ExitStack()

    def enter(cell):
        if '"meta"' not in cell.raw_cell:  # chapter 15 counts operations on the real "meta"
            held.enter_context(second_device.operations())

    get_ipython().events.register("pre_run_cell", enter)
    get_ipython().events.register("post_run_cell", lambda _: held.close())


_rehearse()
