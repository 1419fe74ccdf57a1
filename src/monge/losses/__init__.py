"""Discrepancies between measures."""
