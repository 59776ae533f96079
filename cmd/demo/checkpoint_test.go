package main

import (
	"encoding/binary"
	"maps"
	"os"
	"strings"
	"testing"
)

// inFolderWithModel enters a new folder with a file "m", in which w counts from 0 to 199 and two more tensors are odd.
func inFolderWithModel(t *testing.T) {
	t.Chdir(t.TempDir())
	const header = `{"__metadata__":{"k\n":"\u001b[2J"},"w":{"dtype":"U8","shape":[10,20],"data_offsets":[0,200]},` +
		`"\u001b]0;x\u0007\u202e":{"dtype":"F8_E8M0","shape":[],"data_offsets":[200,201]},"":{"dtype":"F32","shape":[0],"data_offsets":[0,0]}}`
	file := append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header...)
	for i := range 201 {
		file = append(file, byte(i))
	}
	if err := os.WriteFile("m", file, 0o600); err != nil {
		t.Fatal(err)
	}
}

func TestCheckpointCommandsPrint(t *testing.T) {
	inFolderWithModel(t)
	for _, c := range [][2]string{
		{"show m", `w                 U8       [10, 20]  200 B
\x1b]0;x\a\u202e  F8_E8M0  []          1 B  (unsupported)
""                F32      [0]         0 B
3 tensors, 201 B (201 bytes)
metadata k\n: \x1b[2J
`},
		{"show m w --edge 2", `w  U8 [10, 20]
    0    1  ...   18   19
   20   21  ...   38   39
  ...  ...  ...  ...  ...
  160  161  ...  178  179
  180  181  ...  198  199
`},
		{"show m w.view(5,2,1,20)[...,::-10] --edge 1", "w.view(5,2,1,20)[...,::-10]  U8 [5, 2, 1, 2]\n[0, 0]\n   19    9\n...\n[4, 1]\n  199  189\n"},
		{"show m w[3,4]", "w[3,4]  U8 []\n  64\n"},
		{"show m w[:0]", "w[:0]  U8 [0, 20]\n"},
		{"reshard m --ways 2 --split w=1 --out r --memory 64MiB", "wrote 202 B to r: 3 tensors, 1 of them split over 2 ranks\n"},
		{"show r/rank-1.safetensors w[1]", "w[1]  U8 [10]\n  30  31  32  33  34  35  36  37  38  39\n"},
		{"merge r --out back", "wrote 201 B to back: 3 tensors, 1 of them split over 2 ranks\n"},
		{"show back w[1,8:12]", "w[1,8:12]  U8 [4]\n  28  29  30  31\n"},
	} {
		if code, stdout, stderr := invoke(t.Context(), c[0]); code != 0 || stdout != c[1] || stderr != "" {
			t.Errorf("%s: exit %d, %q and\n%swant\n%s", c[0], code, stderr, stdout, c[1])
		}
	}
}

func TestCheckpointCommandsFailWithOneMessage(t *testing.T) {
	inFolderWithModel(t)
	if code, _, stderr := invoke(t.Context(), "reshard m --ways 1 --out ."); code != 0 {
		t.Fatal(stderr)
	}
	before := folderContents(t)
	for line, want := range map[string]string{
		"show m v":                                                 `no tensor "v"`,
		"show m w[10]":                                             "out of range",
		"show m \x1b]0;x\a\u202e":                                  `no dtype "F8_E8M0"`,
		"show m w --edge 0":                                        "1 to 32",
		"show m w --timeline m":                                    "is an input",
		"reshard m --out r":                                        "--ways",
		"reshard m --ways 2 --out=":                                "--out is empty",
		"reshard m --ways 2 --out m":                               " m: ",
		"reshard m --ways 2 --out r --preset gpt":                  "llama",
		"reshard m --ways 2 --out r --dtype f12":                   "--dtype",
		"reshard m --ways 2 --out r --memory lots":                 "512MiB",
		"reshard m --ways 2 --out r --memory 512":                  "too low",
		"reshard m --ways 3 --out r --split w=0":                   "does not divide",
		"reshard m --ways 2 --out r --split a,b=0":                 `"a,b=0" matches no tensor`,
		"merge . --out x --timeline ./x":                           "are both",
		"merge . --out rank-0.safetensors":                         "is an input",
		"merge missing --out x":                                    "missing",
		"reshard m --ways 2 --out . --timeline rank-1.safetensors": "are both",
	} {
		code, stdout, stderr := invoke(t.Context(), line)
		if code == 0 || stdout != "" || !strings.Contains(stderr, want) || strings.Count(stderr, "\n") != 1 || strings.Contains(stderr, "\x1b") {
			t.Errorf("%q: exit %d, printed %q and %q; want %s", line, code, stdout, stderr, want)
		}
		if !maps.Equal(folderContents(t), before) {
			t.Fatalf("%q changed the folder", line)
		}
	}
}
