"""Checking and timing a device. It needs only torch, numba, scipy, pandas and safetensors."""
