// Package wire holds the messages between a client and a node.
package wire

//go:generate go run -C gen . ..

// Version changes with the meaning of any message, and with how moves are cut into pieces.
const Version = 1
