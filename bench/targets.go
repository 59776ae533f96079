package main

import (
	"math"
	"slices"
)

// A ratio sets one of a case's times against another. It is 0 if either was not taken.
type ratio func(result) float64

func quotient(a, b float64) float64 {
	if b == 0 {
		return 0
	}
	return a / b
}

// overPeers is the speed-up over the better of NumPy and PyTorch.
func overPeers(r result) float64 {
	if r.NumPy == 0 || r.Torch == 0 {
		return quotient(max(r.NumPy, r.Torch), r.NS)
	}
	return quotient(min(r.NumPy, r.Torch), r.NS)
}

func overTorch(r result) float64     { return quotient(r.Torch, r.NS) }
func overPlain(r result) float64     { return quotient(r.Plain, r.NS) }
func overOneStream(r result) float64 { return quotient(r.OneStream, r.NS) }

// opsPerMicrosecond counts only cases that change streams.
func opsPerMicrosecond(r result) float64 {
	if r.OneStream == 0 {
		return 0
	}
	return quotient(1e3*float64(r.Ops), r.NS)
}

// goal is a target for some cases: the least geometric mean of a ratio, and the least for any one. Either may be 0.
type goal struct {
	cases, against string
	covers         func(result) bool
	ratio          ratio
	mean, each     float64
}

func inGroups(groups ...string) func(result) bool {
	return func(r result) bool { return slices.Contains(groups, r.Group) }
}

var cpuGoals = []goal{
	{"strided", "the better peer", inGroups("strided"), overPeers, 4, 0.95},
	{"cast", "the better peer", inGroups("cast"), overPeers, 3, 0.95},
	{"dense", "the better peer", inGroups("dense"), overPeers, 1.3, 0.95},
	{"small", "PyTorch", inGroups("small"), overTorch, 2, 0},
	{"streams, small", "1 us an op", func(r result) bool { return r.Group == "streams" && r.small }, opsPerMicrosecond, 0, 1},
	{"streams, large", "one stream", func(r result) bool { return r.Group == "streams" && !r.small }, overOneStream, 0, 1},
	{"strided", "a plain copy", inGroups("strided"), overPlain, 0, 0},
	{"cast", "a plain copy", inGroups("cast"), overPlain, 0, 0},
	{"dense", "a plain copy", inGroups("dense"), overPlain, 0, 0},
}

var gpuGoals = []goal{
	{"strided", "a plain copy", inGroups("strided"), overPlain, 0.9, 0},
	{"cast", "a plain copy", inGroups("cast"), overPlain, 0.9, 0},
	{"dense", "a plain copy", inGroups("dense"), overPlain, 0, 0},
	{"pinned blocks", "a plain copy", func(r result) bool { return r.pinnedBlocks }, overPlain, 0, 0.9},
	{"strided", "PyTorch", inGroups("strided"), overTorch, 2, 0.95},
	{"cast", "PyTorch", inGroups("cast"), overTorch, 0, 0.95},
	{"dense", "PyTorch", inGroups("dense"), overTorch, 0, 0.95},
	{"streams", "PyTorch", inGroups("streams"), overTorch, 0, 0.95},
	{"small", "PyTorch", inGroups("small"), overTorch, 0, 0.95},
	{"small, independent", "PyTorch", func(r result) bool { return r.Group == "small" && r.Ops > 1 }, overTorch, 5, 0},
}

// standing is how the cases of a goal did.
type standing struct {
	count       int
	mean, least float64
	worst       string
}

func (g goal) judge(results []result) standing {
	s, logs := standing{least: math.Inf(1)}, 0.0
	for _, r := range results {
		if v := g.ratio(r); v > 0 && g.covers(r) {
			s.count, logs = s.count+1, logs+math.Log(v)
			if v < s.least {
				s.least, s.worst = v, r.Name
			}
		}
	}
	s.mean = math.Exp(logs / float64(s.count))
	return s
}
