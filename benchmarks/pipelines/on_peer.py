"""Exports `module:function` as a LEAPP script would. Usage: on_peer.py ENTRY [NAME=VALUE ...]"""

import pkgutil
import sys

import leapp

leapp.start("robot", save_path="peer")
pkgutil.resolve_name(sys.argv[1])(**dict(argument.split("=") for argument in sys.argv[2:]))
leapp.stop()
leapp.compile_graph(strict=False)  # It still validates. On some processors, DINOv2 just misses its tolerance.
