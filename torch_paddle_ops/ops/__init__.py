"""The operators, one module each.

A module reads top to bottom: the public function with its checks, the autograd.Function, the
reference in plain torch, the fakes that tell tracers a kernel's shapes, and the registrations.
"""
