// Package keys makes and loads the certificates of a private group of nodes and clients.
//
// A group's authority signs one certificate for its nodes and one for its
// clients, and its own key is never stored. The certificates name the group, not
// a host, so they work at any address. The clients' one cannot pose as a node.
package keys

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"
)

const (
	nodeName      = "node.sluice.invalid"
	authorityFile = "ca.crt"
	lifeYears     = 10
)

// Create writes ca.crt, node.crt, node.key, client.crt and client.key in dir,
// which it makes if need be. Only their owner can read them. It replaces no
// file, and leaves none if it fails.
func Create(dir string) (err error) {
	files, err := issue()
	if err == nil {
		err = os.MkdirAll(dir, 0o700)
	}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		var f *os.File
		if err == nil {
			f, err = os.OpenFile(filepath.Join(dir, name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		}
		if err != nil {
			break
		}
		defer func() {
			if err != nil {
				_ = os.Remove(f.Name()) // the first error says more
			}
		}()
		err = errors.Join(pem.Encode(f, files[name]), f.Close())
	}
	if err != nil {
		return fmt.Errorf("create keys: %w", err)
	}
	return nil
}

func issue() (map[string]*pem.Block, error) {
	files := map[string]*pem.Block{}
	authority := &x509.Certificate{
		Subject: pkix.Name{CommonName: "sluice group " + rand.Text()},
		IsCA:    true, BasicConstraintsValid: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign,
	}
	node := &x509.Certificate{
		Subject: pkix.Name{CommonName: "node"}, DNSNames: []string{nodeName}, KeyUsage: x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	client := &x509.Certificate{
		Subject: pkix.Name{CommonName: "client"}, KeyUsage: x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
	var signer *ecdsa.PrivateKey
	for _, c := range []*x509.Certificate{authority, node, client} {
		key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
		if err != nil {
			return nil, err
		}
		name := c.Subject.CommonName + ".crt"
		if c == authority {
			signer, name = key, authorityFile
		} else {
			private, err := x509.MarshalPKCS8PrivateKey(key)
			if err != nil {
				return nil, err
			}
			files[c.Subject.CommonName+".key"] = &pem.Block{Type: "PRIVATE KEY", Bytes: private}
		}
		// The early start allows for machines whose clocks are behind.
		c.NotBefore, c.NotAfter = time.Now().AddDate(0, 0, -1), time.Now().AddDate(lifeYears, 0, 0)
		signed, err := x509.CreateCertificate(rand.Reader, c, authority, key.Public(), signer)
		if err != nil {
			return nil, err
		}
		files[name] = &pem.Block{Type: "CERTIFICATE", Bytes: signed}
	}
	return files, nil
}

// Node returns a node's configuration, from ca.crt, node.crt and node.key in dir.
func Node(dir string) (*tls.Config, error) { return load(dir, "node") }

// Client returns a client's configuration, from ca.crt, client.crt and client.key in dir.
func Client(dir string) (*tls.Config, error) { return load(dir, "client") }

func load(dir, role string) (*tls.Config, error) {
	path := filepath.Join(dir, authorityFile)
	authority, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("load keys: %w", err)
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(authority) {
		return nil, fmt.Errorf("load keys: %s holds no certificate", path)
	}
	path = filepath.Join(dir, role)
	pair, err := tls.LoadX509KeyPair(path+".crt", path+".key")
	if err != nil {
		return nil, fmt.Errorf("load keys: %s.crt and its key: %w", path, err)
	}
	return &tls.Config{
		MinVersion: tls.VersionTLS13, Certificates: []tls.Certificate{pair}, ServerName: nodeName, RootCAs: pool, ClientCAs: pool,
	}, nil
}
