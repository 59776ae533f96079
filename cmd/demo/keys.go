package main

import (
	"fmt"

	"github.com/sluice/sluice/actors/remote/keys"
)

type keysCommand struct {
	Dir string `arg:"" help:"The folder to write them in. No file in it is replaced."`
}

// Run writes the keys, and says who needs which.
func (c *keysCommand) Run(s *session) error {
	if err := keys.Create(c.Dir); err != nil {
		return err
	}
	fmt.Fprintf(s.stderr, "demo: wrote %s; a node needs ca.crt and node.*, and a client ca.crt and client.*\n", printable(c.Dir))
	return nil
}
