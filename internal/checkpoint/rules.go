package checkpoint

import (
	"fmt"
	"path"
	"strconv"
	"strings"
)

// Rule says how to split the tensors whose names it matches.
type Rule struct {
	// text names the rule in errors.
	text  string
	match func(name string) (axis int, ok bool)
}

// whole stands for the axis of a tensor that is not split.
const whole = -1 << 31

// ParseRule reads GLOB=AXIS. A negative axis counts from the end, and "none" keeps the tensors whole.
func ParseRule(text string) (Rule, error) {
	at := strings.LastIndexByte(text, '=')
	if at < 0 {
		return Rule{}, fmt.Errorf("rule %q is not GLOB=AXIS", text)
	}
	glob, word := text[:at], strings.TrimSpace(text[at+1:])
	axis := whole
	if !strings.EqualFold(word, "none") {
		n, err := strconv.ParseInt(word, 10, 16)
		if err != nil {
			return Rule{}, fmt.Errorf("rule %q: the axis %q is not a small whole number or none", text, word)
		}
		axis = int(n)
	}
	// A name is not a path, so a star matches slashes too. Shells negate a class with "!".
	pattern := strings.NewReplacer("/", "\x00", "[!", "[^").Replace(strings.TrimSpace(glob))
	return Rule{fmt.Sprintf("rule %q", text), func(name string) (int, bool) {
		ok, _ := path.Match(pattern, strings.ReplaceAll(name, "/", "\x00")) // a malformed glob can still be a name
		return axis, ok || name == glob
	}}, nil
}

var llamaAxes = map[string]int{
	"q_proj.weight": 0, "k_proj.weight": 0, "v_proj.weight": 0, "gate_proj.weight": 0, "up_proj.weight": 0,
	"q_proj.bias": 0, "k_proj.bias": 0, "v_proj.bias": 0, "gate_proj.bias": 0, "up_proj.bias": 0,
	"embed_tokens.weight": 0, "lm_head.weight": 0, "lm_head.bias": 0,
	"o_proj.weight": 1, "down_proj.weight": 1,
}

// Llama is the rule for the names that Hugging Face gives a Llama's tensors. It
// matches whole words, since equal parts of a fused qkv_proj or gate_up_proj are not shards of it.
var Llama = Rule{"the llama preset", func(name string) (int, bool) {
	words := strings.Split(name, ".")
	axis, ok := llamaAxes[strings.Join(words[max(len(words)-2, 0):], ".")]
	return axis, ok
}}
