package export

import (
	"fmt"
	"net/url"
	"os"
	"strconv"
	"strings"
)

type protocol uint8

const (
	off protocol = iota
	overHTTP
	overGRPC
)

// setting returns the first of the variables that is set, and its value.
func setting(names ...string) (name, value string) {
	for _, name := range names {
		if value := strings.TrimSpace(os.Getenv(name)); value != "" {
			return name, value
		}
	}
	return "", ""
}

// protocolFor decides whether and how a signal, "TRACES" or "METRICS", is exported.
// The exporters read the endpoint and the remaining variables themselves.
func protocolFor(signal string) (protocol, error) {
	const common = "OTEL_EXPORTER_OTLP_"
	_, disabled := setting("OTEL_SDK_DISABLED")
	exporterName, exporter := setting("OTEL_" + signal + "_EXPORTER")
	endpointName, endpoint := setting(common+signal+"_ENDPOINT", common+"ENDPOINT")
	switch {
	case endpoint == "" || strings.EqualFold(disabled, "true") || strings.EqualFold(exporter, "none"):
		return off, nil
	case exporter == "" && signal == "METRICS" && endpointName == common+"ENDPOINT":
		return off, nil
	case exporter != "" && !strings.EqualFold(exporter, "otlp"):
		return off, fmt.Errorf("%s is %q; it must be otlp or none", exporterName, exporter)
	}
	// An exporter falls back to its default address if it cannot read this one. The value may hold a password.
	if u, err := url.Parse(endpoint); err != nil || u.Hostname() == "" || (u.Scheme != "http" && u.Scheme != "https") {
		return off, fmt.Errorf("%s must be a URL that starts with http:// or https://, such as http://127.0.0.1:4318", endpointName)
	}
	switch name, value := setting(common+signal+"_PROTOCOL", common+"PROTOCOL"); strings.ToLower(value) {
	case "", "http/protobuf", "http/json":
		return overHTTP, nil
	case "grpc":
		return overGRPC, nil
	default:
		return off, fmt.Errorf("%s is %q; it must be http/protobuf, http/json or grpc", name, value)
	}
}

// count returns the number in a variable, or a default if it is not set.
func count(name string, otherwise int) (int, error) {
	const most = 1 << 24
	_, value := setting(name)
	if value == "" {
		return otherwise, nil
	}
	n, err := strconv.Atoi(value)
	if err != nil || n < 1 || n > most {
		return 0, fmt.Errorf("%s is %q; it must be a number from 1 to %d", name, value, most)
	}
	return n, nil
}
