__version__ = "0.1.0"
from codediff.api.inspection import *
from codediff.api.targets import call
from codediff.model.errors import Error
