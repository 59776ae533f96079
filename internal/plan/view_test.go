package plan

import (
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/tensor"
)

func described() *tensor.Container {
	var c tensor.Container
	for _, name := range []string{"a", "layers.0.wq", "h[0].w", "f.g(x)", " padded ", "", "größe/1:0"} {
		c.Set(name, tensor.Describe(tensor.F32, 2, 3, 4))
	}
	c.Set("scalar", tensor.Describe(tensor.F32))
	c.Set("deep", tensor.Describe(tensor.F32, 2, 2, 2, 2, 2, 2, 2, 2))
	return &c
}

// The expected layouts are NumPy's. Strides of size-1 axes are not compared.
func TestViews(t *testing.T) {
	type ints = []int
	for _, c := range []struct {
		expression     string
		shape, strides ints
		offset         int
	}{
		{"a", ints{2, 3, 4}, ints{12, 4, 1}, 0},
		{"a[1]", ints{3, 4}, ints{4, 1}, 12},
		{"a[-1, -2, -3]", nil, nil, 17},
		{"a[..., ::-2]", ints{2, 3, 2}, ints{12, 4, -2}, 3},
		{"a[1, ..., 1:99]", ints{3, 3}, ints{4, 1}, 13},
		{"a[None, 1, None, :, None]", ints{1, 1, 3, 1, 4}, ints{0, 0, 4, 0, 1}, 12},
		{"a[..., None]", ints{2, 3, 4, 1}, ints{12, 4, 1, 0}, 0},
		{"a[:, None:2,]", ints{2, 2, 4}, ints{12, 4, 1}, 0},
		{"a[-99999999999999999999:99999999999999999999]", ints{2, 3, 4}, ints{12, 4, 1}, 0},
		{"a[:-99999999999999999999:-1]", ints{2, 3, 4}, ints{-12, 4, 1}, 12},
		{"scalar[None][...]", ints{1}, ints{0}, 0},
		{"scalar.permute()", nil, nil, 0},
		{"deep[0, ..., None]", ints{2, 2, 2, 2, 2, 2, 2, 1}, ints{64, 32, 16, 8, 4, 2, 1, 0}, 0},
		{"layers.0.wq[:, 1:3].permute(2, 0, 1)", ints{4, 2, 2}, ints{1, 12, 4}, 4},
		{" layers.0.wq [ : , 1 : 3 ] . permute ( 2, 0, 1 ) ", ints{4, 2, 2}, ints{1, 12, 4}, 4},
		{"a.view((6, -1)).permute([1, 0])", ints{4, 6}, ints{1, 4}, 0},
		{"a.flip(-2).shard(2, 1, 2)", ints{2, 3, 2}, ints{12, -4, 1}, 10},
		{"a[0, 0].broadcast(5, 4)", ints{5, 4}, ints{0, 1}, 0},
		{"h[0].w[1, 1]", ints{4}, ints{1}, 16},
		{"f.g(x).view(24)", ints{24}, ints{1}, 0},
		{" padded [1, 1]", ints{4}, ints{1}, 16},
		{"[1, 1]", ints{4}, ints{1}, 16},
		{"größe/1:0[1, 1]", ints{4}, ints{1}, 16},
	} {
		got := View(described(), c.expression)
		strides := got.Strides()
		for axis := range strides {
			if got.Dim(axis) == 1 {
				strides[axis] = 0
			}
		}
		if got.Err() != nil || !slices.Equal(got.Shape(), c.shape) || !slices.Equal(strides, c.strides) || got.Offset() != c.offset {
			t.Errorf("%q is %v, want shape %v, strides %v, offset %d", c.expression, got, c.shape, c.strides, c.offset)
		}
	}
}

func TestBadViews(t *testing.T) {
	for expression, want := range map[string]string{
		"layers.0.qw[0]":     `no tensor "layers.0.qw"; did you mean "layers.0.wq"?`,
		"a[0":                "no closing ]",
		"a[]":                "no index",
		"a[0,,1]":            `"" on axis 1`,
		"a[0, x]":            `"x" on axis 1`,
		"a[1:2:3:4]":         `"1:2:3:4" on axis 0`,
		"a[0, 3]":            "axis 1",
		"a[::0]":             "step 0",
		"a[..., ...]":        "one ellipsis",
		"a[0, 0, 0, 0]":      "4 indices",
		"a[0]x":              `at "x"`,
		"a.permutte(0)":      `did you mean "permute"?`,
		"a.flip(0":           "no closing )",
		"a.flip()":           "one axis",
		"a.flip(1.5)":        `"1.5" is not`,
		"a.shard(1, 0)":      "an axis, an index and a count",
		"a.shard(1, 0, 2)":   "axis 1",
		"a[:, ::2].view(16)": "no strides",
		"deep[None]":         "limit of 8",
	} {
		if err := View(described(), expression).Err(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v, want %s", expression, err, want)
		}
	}
}

func FuzzView(f *testing.F) {
	for _, seed := range []string{"a[1, ::-2, None].flip(0)", "h[0].w.view((6, -1)).shard(0, 1, 3)", "scalar.broadcast(2, 3)[...]"} {
		f.Add(seed)
	}
	tensors := described()
	f.Fuzz(func(t *testing.T, expression string) {
		name, view := evaluate(tensors, expression)
		if view.Err() != nil {
			return
		}
		layout := view.Layout()
		if low, high := layout.Span(); view.Len() > 0 && (low < 0 || high > tensors.Get(name).Len()) {
			t.Fatalf("%q reaches %d to %d", expression, low, high)
		}
	})
}
