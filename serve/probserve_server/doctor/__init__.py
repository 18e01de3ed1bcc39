"""Checking an installation: the demo models on a device, against answers that ship with them."""
