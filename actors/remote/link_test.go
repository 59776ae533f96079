package remote

import (
	"crypto/tls"
	"io"
	"maps"
	"net"
	"testing"
	"testing/synctest"
	"time"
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

func TestIdleLinksAreClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var ls links
		defer ls.close()
		var ends []net.Conn
		began := time.Now()
		for range 2 {
			near, far := net.Pipe()
			ls.keep(newLink(tls.Client(newSocket(near, func() {}), clientTLS)))
			ends = append(ends, far)
			time.Sleep(time.Second) // on the bubble's clock
		}
		for i, far := range ends {
			must(io.Copy(io.Discard, far))
			if kept := time.Since(began) - time.Duration(i)*time.Second; kept != linkIdle/2 {
				t.Errorf("link %d was kept for %v", i, kept)
			}
		}
	})
}
