package ptx

import (
	"slices"
	"strings"
	"testing"
)

const source = "// .entry old(.param .u8 a)\r\n" + `
.visible .entry mixed(
	.param .align 8 .b8 mixed_param_0[176], /* a struct, (by value) */
	.param .u64 .ptr .global .align 16 mixed_param_1,
	.param .f32 mixed_param_2,
	.param .s16 pair[2]
)
{ ret; }
.entry mixed2() { ret; }
.entry bare { ret; }
.entry texture(.param .texref t) { ret; }
`

func TestParamSizes(t *testing.T) {
	for name, want := range map[string][]int{"mixed": {176, 8, 4, 4}, "mixed2": nil, "bare": nil} {
		if got, err := ParamSizes(source, name); err != nil || !slices.Equal(got, want) {
			t.Errorf("%s has %v, %v; want %v", name, got, err, want)
		}
	}
	for _, c := range [][3]string{{source, "old", `"mixed2"`}, {source, "texture", ".texref"}, {"__global__ void f() {}", "f", "not the PTX"}} {
		if _, err := ParamSizes(c[0], c[1]); err == nil || !strings.Contains(err.Error(), c[2]) {
			t.Errorf("%s gave %v, which lacks %q", c[1], err, c[2])
		}
	}
}
