"""Writes pickles as Paddle did under Python 2. It needs Python 2.7 and NumPy, and not Paddle."""

import collections
import datetime
import os
import pickle

import numpy as np


class OldStyleOptions:
    def __init__(self):
        self.rate = 0.5


saved = collections.OrderedDict()
saved["weight"] = np.array([[-0.1, 1.5], [2.5, 3.5]], "float32")
saved["best"] = np.float32(1)
saved["day"] = datetime.date(2020, 1, 2)
saved["options"] = OldStyleOptions()
saved["StructuredToParameterName@@"] = {"weight": "fc_0.w_0"}
for protocol in (0, 1, 2):
    name = "python2/state-" + str(protocol) + ".pdparams"
    with open(os.path.join(os.path.dirname(__file__), name), "wb") as file:
        pickle.dump(saved, file, protocol)
