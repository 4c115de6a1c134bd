"""What is learned from a batch: one file for each method, over shared parts."""

from mcnet.data.batch import Batch, Clock
from mcnet.methods.ad_mt import ADMT
from mcnet.methods.base import Losses, Method, Nets, Optimiser, Phase, Setup, Update, follow, frozen_copy
from mcnet.methods.bcp import BCP
from mcnet.methods.cps import CPS
from mcnet.methods.dap import DAP
from mcnet.methods.dtc import DTC
from mcnet.methods.duwm import DUWM
from mcnet.methods.lg_er_mt import LGERMT
from mcnet.methods.mean_teacher import MeanTeacher
from mcnet.methods.mutual import MCNet, MCNetPlus
from mcnet.methods.sassnet import SASSNet
from mcnet.methods.self_training import MCNetST
from mcnet.methods.supervised import Supervised
from mcnet.methods.ua_mt import UAMT

METHODS: dict[str, type[Method]] = {
    kind.name: kind
    for kind in (
        Supervised,
        MeanTeacher,
        DAP,
        UAMT,
        SASSNet,
        LGERMT,
        DUWM,
        DTC,
        MCNet,
        MCNetPlus,
        CPS,
        BCP,
        ADMT,
        MCNetST,
    )
}
RECONSTRUCTIONS = tuple(name for name, kind in METHODS.items() if kind.reconstruction)

__all__ = [
    "METHODS", "RECONSTRUCTIONS", "Batch", "Clock", "Losses", "Method", "Nets", "Optimiser", "Phase",
    "Setup", "Update", "follow", "frozen_copy",
]  # fmt: skip
