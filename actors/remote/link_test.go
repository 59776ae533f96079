package remote

import (
	"maps"
	"testing"
)

// Something on the way, such as a proxy, ends a link between two transfers.
func TestLinkThatBrokeWhileIdleFailsNoTransfer(t *testing.T) {
	n := serve(t, Config{})
	s := start(t, dial(t, n.Addr()))
	sockets := func() map[*socket]struct{} {
		n.mu.Lock()
		defer n.mu.Unlock()
		return maps.Clone(n.sockets)
	}
	others := sockets()
	breakLinks := func() {
		for link := range sockets() {
			if _, other := others[link]; !other {
				link.hangUp()
			}
		}
	}
	const size = 1 << 19
	upload(t, s, 0, size)
	breakLinks()
	x := upload(t, s, 0, size)
	breakLinks()
	holds(t, s, x, counting(size))
}
