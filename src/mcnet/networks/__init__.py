"""V-Net encoder, decoders and heads."""

from mcnet.config.network_spec import NetworkSpec, Triple, Upsampling
from mcnet.networks.vnet import Output, VNet

__all__ = ["NetworkSpec", "Output", "Triple", "Upsampling", "VNet"]
