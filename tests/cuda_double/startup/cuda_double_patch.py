"""Redirects CuPy's runtime module to cupy_runtime.c as soon as it has been imported.

Cython modules call each other through the capsules in ``__pyx_capi__``, and read them when they
are imported. Repointing the capsules before the rest of CuPy loads therefore redirects all of it.
"""

import importlib.machinery
import os
import re
import sys

RUNTIME_MODULE = "cupy_backends.cuda.api.runtime"


def patch_on_import():
    if RUNTIME_MODULE in sys.modules:
        raise RuntimeError("CuPy was imported before the CUDA double could redirect it")
    sys.meta_path.insert(0, RuntimeFinder)


class RuntimeFinder:
    @staticmethod
    def find_spec(name, path, target=None):
        if name != RUNTIME_MODULE:
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        if spec:
            spec.loader = PatchingLoader(name, spec.origin)
        return spec


class PatchingLoader(importlib.machinery.ExtensionFileLoader):
    def exec_module(self, module):
        super().exec_module(module)
        patch(module)


def patch(runtime):
    import ctypes

    def python_api(name, *types):
        return ctypes.PYFUNCTYPE(*types)((name, ctypes.pythonapi))

    capsule_name = python_api("PyCapsule_GetName", ctypes.c_char_p, ctypes.py_object)
    repoint = python_api("PyCapsule_SetPointer", ctypes.c_int, ctypes.py_object, ctypes.c_void_p)

    library = ctypes.PyDLL(os.environ["CUDA_DOUBLE_RUNTIME"])
    library.bind_types(
        *map(ctypes.py_object, (runtime.CUDARuntimeError, runtime.PointerAttributes))
    )
    for name, capsule in runtime.__pyx_capi__.items():
        function = getattr(library, f"replace_{name}", None)
        if function is None:
            continue
        signature = ctypes.string_at(getattr(library, f"signature_{name}")).decode()
        result, parameters = parse_signature(signature)
        expected = capsule_name(capsule).decode()
        if plain_types(expected) != (result, list(parameters.values())):
            raise ImportError(f"the CUDA double has {name} as {signature}, but CuPy as {expected}")
        repoint(capsule, ctypes.cast(function, ctypes.c_void_p))
        if hasattr(runtime, name):
            setattr(runtime, name, python_wrapper(name, function, result, parameters))


def parse_signature(signature):
    """Returns the result's type, and each parameter's type by name."""
    result, _, parameters = signature.partition("(")
    named = re.findall(r"(\w[\w ]*?(?: \*| ))(\w+)[,)]", parameters)
    return result.strip(), {name: kind.strip() for kind, name in named}


def plain_types(cython_signature):
    """The same types for a capsule's name, spelled as in cupy_runtime.c."""
    signature = re.sub(r"struct __pyx_obj_\w+", "PyObject", cython_signature)
    signature = re.sub(r"struct __pyx_opt_args_\w+ \*\w+", "Optional *", signature)
    result, _, parameters = signature.replace(" __pyx_skip_dispatch", "").partition("(")
    return result.strip(), [kind for kind in parameters[:-1].split(", ") if kind != "void"]


def python_wrapper(name, function, result, parameters):
    """The same function for callers in Python, which do not go through the capsule."""
    import ctypes

    types = {
        "PyObject *": ctypes.py_object,
        "Optional *": ctypes.POINTER(ctypes.c_int),
        "float": ctypes.c_float,
        "int": ctypes.c_int,
        "intptr_t": ctypes.c_ssize_t,
        "size_t": ctypes.c_size_t,
        "unsigned int": ctypes.c_uint,
    }
    function.restype = types[result]
    function.argtypes = [types[kind] for kind in parameters.values()]
    public = [parameter for parameter in parameters if parameter != "skip"]
    optional = next((key for key, kind in parameters.items() if kind == "Optional *"), None)

    def wrapper(*args, **kwargs):
        given = dict(zip(public, args, strict=False), skip=0, **kwargs)
        if optional:
            value = given.get(optional)
            given[optional] = None if value is None else (ctypes.c_int * 2)(1, value)
        if len(args) > len(public) or given.keys() != parameters.keys():
            raise TypeError(f"{name}() takes ({', '.join(public)})")
        return function(*(given[parameter] for parameter in parameters))

    return wrapper
