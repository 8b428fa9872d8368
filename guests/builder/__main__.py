import sys

from guests.builder import build_all

build_all(sys.argv[1:])
