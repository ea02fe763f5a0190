"""Runs in every interpreter under run.py: readies CuPy for the double, without importing it."""

import importlib.machinery
import importlib.util
import os
import sys

import cuda_double_patch


def run_shadowed_sitecustomize():
    # Only later entries: an earlier one has already run, and is what chained to this one.
    folders = [os.path.realpath(entry) for entry in sys.path]
    here = os.path.dirname(os.path.realpath(__file__))
    later = [folder for folder in folders[folders.index(here) :] if folder != here]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", later)
    if spec and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


cuda_double_patch.patch_on_import()
run_shadowed_sitecustomize()
