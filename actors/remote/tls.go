package remote

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"sync"
	"time"
)

const (
	// One port serves both protocols, told apart by ALPN.
	controlProtocol = "h2"
	linkProtocol    = "sluice-link"

	// A live peer sends something each heartbeat. One that is silent for longer than silence is lost.
	heartbeat = 500 * time.Millisecond
	silence   = 4 * time.Second
)

func checkTLS(config *tls.Config) error {
	switch {
	case config == nil:
		return errors.New("mutual TLS needs a tls.Config")
	case config.InsecureSkipVerify:
		return errors.New("mutual TLS does not allow InsecureSkipVerify")
	}
	return nil
}

// serverTLS returns a copy of config that insists on a client's certificate.
func serverTLS(config *tls.Config) (*tls.Config, error) {
	if err := checkTLS(config); err != nil {
		return nil, err
	}
	switch {
	case config.ClientCAs == nil:
		return nil, errors.New("a node's tls.Config needs ClientCAs, or it would trust every public authority")
	case len(config.Certificates) == 0 && config.GetCertificate == nil:
		return nil, errors.New("a node's tls.Config needs a certificate")
	}
	strict := config.Clone()
	strict.MinVersion, strict.ClientAuth = tls.VersionTLS13, tls.RequireAndVerifyClientCert
	strict.NextProtos = []string{controlProtocol, linkProtocol}
	strict.SessionTicketsDisabled, strict.DynamicRecordSizingDisabled = true, true
	if choose := config.GetConfigForClient; choose != nil {
		strict.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			chosen, err := choose(hello)
			if err != nil || chosen == nil {
				return nil, err
			}
			return serverTLS(chosen)
		}
	}
	return strict, nil
}

// dialTLS connects to a node, for one of the two protocols.
func dialTLS(ctx context.Context, address string, config *tls.Config, protocol string) (*tls.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, silence)
	defer cancel()
	raw, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	config = config.Clone()
	config.MinVersion, config.NextProtos, config.DynamicRecordSizingDisabled = tls.VersionTLS13, []string{protocol}, true
	if config.ServerName == "" {
		config.ServerName, _, _ = net.SplitHostPort(address) // it has just been dialled
	}
	conn := tls.Client(newSocket(raw, func() {}), config)
	if err = conn.HandshakeContext(ctx); err == nil && conn.ConnectionState().NegotiatedProtocol != protocol {
		err = errors.New("it is not a sluice node")
	}
	if err != nil {
		_ = raw.Close() // the first error says more
		return nil, err
	}
	return conn, nil
}

// socket lies under TLS. It fails a read after silence, and can gather the
// records of bulk data, each of which would cost a system call.
type socket struct {
	net.Conn
	forget func()
	// patience is how long a read may wait. Only the reader changes it.
	patience time.Duration

	mu       sync.Mutex
	gathered *[]byte // set while writes are gathered
}

const gatherBytes = 256 << 10

var gatherBuffers = sync.Pool{New: func() any { return new(make([]byte, 0, gatherBytes+32<<10)) }}

func newSocket(raw net.Conn, onClose func()) *socket {
	return &socket{Conn: raw, forget: sync.OnceFunc(onClose), patience: silence}
}

func socketOf(conn *tls.Conn) *socket { return conn.NetConn().(*socket) }

func (s *socket) Read(p []byte) (int, error) {
	if err := s.SetReadDeadline(time.Now().Add(s.patience)); err != nil {
		return 0, err
	}
	return s.Conn.Read(p)
}

func (s *socket) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.gathered == nil {
		return s.Conn.Write(p)
	}
	if *s.gathered = append(*s.gathered, p...); len(*s.gathered) < gatherBytes {
		return len(p), nil
	}
	return len(p), s.flush()
}

func (s *socket) flush() error {
	_, err := s.Conn.Write(*s.gathered)
	*s.gathered = (*s.gathered)[:0]
	return err
}

// gather holds writes back until release.
func (s *socket) gather() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.gathered == nil {
		s.gathered = gatherBuffers.Get().(*[]byte)
	}
}

func (s *socket) release() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	err := s.flush()
	gatherBuffers.Put(s.gathered)
	s.gathered = nil
	return err
}

func (s *socket) Close() error {
	s.forget()
	return s.Conn.Close()
}

// hangUp closes the socket without TLS's farewell, which a stalled peer would hold up.
func (s *socket) hangUp() { _ = s.Close() }
