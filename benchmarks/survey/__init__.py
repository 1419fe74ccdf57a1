"""Every public function on awkward inputs, to find where monge is slow or fails."""
