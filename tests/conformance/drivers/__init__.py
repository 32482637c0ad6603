"""A module for each framework, whose `DRIVERS` has a driver for each of its drop-ins."""

import importlib
import pkgutil


def all_drivers():
    modules = [importlib.import_module(each.name) for each in pkgutil.iter_modules(__path__, f"{__name__}.")]
    return {name: driver for module in modules for name, driver in module.DRIVERS.items()}
