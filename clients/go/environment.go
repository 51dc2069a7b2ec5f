package moorage

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"os"
	"strings"

	"google.golang.org/grpc/codes"
)

// ConfigFromEnv reads MOORAGE_ADDRESS, MOORAGE_TOKEN and the TLS variables.
func ConfigFromEnv() (Config, error) {
	security, err := tlsFromEnv()
	if err != nil {
		return Config{}, err
	}
	return Config{Address: os.Getenv("MOORAGE_ADDRESS"), Token: os.Getenv("MOORAGE_TOKEN"), TLS: security}, nil
}

// NewClientFromEnv makes a client from ConfigFromEnv.
func NewClientFromEnv() (*Client, error) {
	config, err := ConfigFromEnv()
	if err != nil {
		return nil, err
	}
	return NewClient(config)
}

func tlsFromEnv() (*tls.Config, error) {
	config := &tls.Config{ServerName: os.Getenv("MOORAGE_SERVER_NAME")}
	hasCA := os.Getenv("MOORAGE_CA_CERT") != ""
	hasIdentity := os.Getenv("MOORAGE_CLIENT_CERT")+os.Getenv("MOORAGE_CLIENT_KEY") != ""
	switch value := strings.ToLower(strings.TrimSpace(os.Getenv("MOORAGE_TLS"))); value {
	case "1", "true", "yes", "on":
	case "0", "false", "no", "off":
		return nil, nil
	case "":
		if !hasCA && !hasIdentity && config.ServerName == "" {
			return nil, nil
		}
	default:
		return nil, invalidTLS("MOORAGE_TLS must be 1 or 0, not %q", value)
	}
	if hasCA {
		authorities, err := readPEM("MOORAGE_CA_CERT")
		if err != nil {
			return nil, err
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(authorities) {
			return nil, invalidTLS("MOORAGE_CA_CERT holds no certificate in PEM")
		}
	}
	if hasIdentity {
		certificate, err := readPEM("MOORAGE_CLIENT_CERT")
		if err != nil {
			return nil, err
		}
		key, err := readPEM("MOORAGE_CLIENT_KEY")
		if err != nil {
			return nil, err
		}
		identity, err := tls.X509KeyPair(certificate, key)
		if err != nil {
			return nil, invalidTLS("cannot use MOORAGE_CLIENT_CERT with MOORAGE_CLIENT_KEY: %v", err)
		}
		config.Certificates = []tls.Certificate{identity}
	}
	return config, nil
}

// readPEM reads the file that a variable names, or takes the PEM that it holds.
func readPEM(variable string) ([]byte, error) {
	value := os.Getenv(variable)
	if value == "" {
		return nil, invalidTLS("mutual TLS needs both a client certificate and its key: set %s", variable)
	}
	data := []byte(value)
	if !strings.Contains(value, "-----BEGIN") {
		var err error
		if data, err = os.ReadFile(value); err != nil {
			return nil, invalidTLS("cannot read %s: %v", variable, err)
		}
	}
	return bytes.TrimPrefix(data, []byte("\uFEFF")), nil
}

func invalidTLS(format string, values ...any) error {
	return failure(codes.InvalidArgument, "INVALID_TLS", format, values...)
}
