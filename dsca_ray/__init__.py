"""Whole-slide images and a clinical table to a cancer survival study."""

__version__ = "0.1.0"
