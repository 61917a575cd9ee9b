"""Post-training quantisation: `anyshape.quantize`, and the table of what it chose."""

from .report import LayerReport, layer_reports

__all__ = ["LayerReport", "layer_reports"]
