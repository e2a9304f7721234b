"""One record for each public function, and the tests that every record goes through."""
