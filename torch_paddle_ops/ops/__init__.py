"""One module an operator: its public function, autograd.Function and reference."""
