package main

import (
	"errors"
	"strings"
	"testing"

	"github.com/sluice/sluice/tensor"
)

func Example() {
	main()
	// Output: 3 4 1 2 7 8 5 6
}

func TestARefusalComesBackAsAReply(t *testing.T) {
	err := swap(t.Context(), []int32{1, 2, 3}, 1, 3)
	if !errors.Is(err, tensor.ErrView) && !errors.Is(err, tensor.ErrShape) || !strings.HasPrefix(err.Error(), "copy: ") {
		t.Errorf("three columns have no halves, but got %v", err)
	}
}
