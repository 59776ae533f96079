//go:build !cuda

package devices

import (
	"strings"
	"testing"
)

func TestOpen(t *testing.T) {
	device, err := Open("CPU")
	if err != nil || device.Info().Backend != "cpu" {
		t.Fatalf("got %v, %v", device, err)
	}
	if err := device.Close(); err != nil {
		t.Error(err)
	}
	for spec, want := range map[string]string{
		"cuda": "make cuda", "cuda:1": "make cuda", "cuda:": "cuda:N", "cuda:-1": "cuda:N", "gpu": "cuda:N", "": "cuda:N",
	} {
		if _, err := Open(spec); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Open(%q) gave %v, which lacks %q", spec, err, want)
		}
	}
}
