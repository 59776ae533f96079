package main

import (
	"context"
	"fmt"
)

func Example() {
	if err := runOnLoopback(context.Background()); err != nil {
		fmt.Println(err)
	}
	// Output: 96 tokens of 8 layers are in pages [19 2 30 7 8 24] of the decode node
}
