package expr

import (
	"bytes"
	"crypto"
	"crypto/sha3"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"io"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/pavlo-v-chernykh/keystore-go/v4"
	"software.sslmate.com/src/go-pkcs12"
)

const (
	// maxKeySize has room for RSA with 8,192 bits. The time to parse a key grows much faster than its size.
	maxKeySize = 5000
	// pemWork is how many times its size a certificate takes to parse and encode.
	pemWork = 16
)

var errNotPEM = errors.New("an argument is not whole PEM certificates or an unencrypted key: give the password first, and put b64dec after what is base64")

// A bundle is what goes into a key store. Without a key, it is a trust store.
type bundle struct {
	key   crypto.PrivateKey
	pkcs8 []byte
	chain []*x509.Certificate
}

func keyStore(encode func(bundle, string) ([]byte, error)) runner {
	return onText(func(in input) (string, error) {
		password, texts, size := in.arguments[0], in.arguments[1:], 0
		for _, text := range texts {
			size += len(text)
		}
		if err := in.evaluator.spend(archiveWork + pemWork*size); err != nil {
			return "", err
		}
		return inTurn(in.evaluator.Tenant, func() (string, error) {
			contents, err := readBundle(texts)
			if err != nil {
				return "", err
			}
			encoded, err := encode(contents, password)
			return string(encoded), err
		})
	})
}

func readBundle(texts []string) (b bundle, err error) {
	for _, text := range texts {
		blocks := 0
		for block, rest := pem.Decode([]byte(text)); block != nil; block, rest = pem.Decode(rest) {
			if err := b.add(block); err != nil {
				return b, err
			}
			blocks++
		}
		// The decoder skips a block that is damaged.
		if blocks != strings.Count(text, "-----BEGIN") || blocks == 0 && text != "" {
			return b, errNotPEM
		}
	}
	if len(b.chain) == 0 {
		return b, errors.New("there is no certificate: add it as an argument")
	}
	if b.key == nil {
		return b, nil
	}
	if leafOf(b.key, b.chain) < 0 {
		return b, errors.New("no certificate belongs to the key: take both from the same secret")
	}
	b.chain = leafFirst(b.key, b.chain)
	b.pkcs8, err = x509.MarshalPKCS8PrivateKey(b.key)
	return b, err
}

// add drops the parsers' errors, which may quote their input.
func (b *bundle) add(block *pem.Block) (err error) {
	switch {
	case block.Type == "EC PARAMETERS":
	case block.Type == "CERTIFICATE":
		var certificate *x509.Certificate
		certificate, err = x509.ParseCertificate(block.Bytes)
		b.chain = append(b.chain, certificate)
	case !strings.HasSuffix(block.Type, "PRIVATE KEY"):
		return errNotPEM
	case b.key != nil:
		return errors.New("there are two keys: make a store for each")
	case len(block.Bytes) > maxKeySize:
		return errors.New("the key is too large: use one of up to 8,192 bits")
	case block.Type == "RSA PRIVATE KEY":
		b.key, err = x509.ParsePKCS1PrivateKey(block.Bytes)
	case block.Type == "EC PRIVATE KEY":
		b.key, err = x509.ParseECPrivateKey(block.Bytes)
	default:
		b.key, err = x509.ParsePKCS8PrivateKey(block.Bytes)
	}
	if err != nil {
		return errNotPEM
	}
	return nil
}

// salts stands in for a random source. The private key keeps it unguessable, and it tells nothing of the password.
func (b bundle) salts() io.Reader {
	stream := sha3.NewSHAKE256()
	_, _ = stream.Write([]byte("keyferry key store"))
	_, _ = stream.Write(b.pkcs8)
	for _, certificate := range b.chain {
		_, _ = stream.Write(certificate.Raw)
	}
	return stream
}

func trustedAlias(position int) string { return "ca-" + strconv.Itoa(position+1) }

func encodePKCS12(b bundle, password string) ([]byte, error) {
	if !utf8.ValidString(password) || strings.ContainsFunc(password, func(char rune) bool { return char == 0 || char > 0xffff }) {
		return nil, errors.New("the password is binary or holds a character, such as an emoji, that PKCS#12 cannot: use another")
	}
	// Not Modern, which changes with the library.
	encoder := pkcs12.Modern2023.WithRand(b.salts())
	if b.key != nil {
		return encoder.Encode(b.key, b.chain[0], b.chain[1:], password)
	}
	entries := make([]pkcs12.TrustStoreEntry, len(b.chain))
	for i, certificate := range b.chain {
		entries[i] = pkcs12.TrustStoreEntry{Cert: certificate, FriendlyName: trustedAlias(i)}
	}
	return encoder.EncodeTrustStoreEntries(entries, password)
}

func encodeJKS(b bundle, password string) (_ []byte, err error) {
	if strings.ContainsFunc(password, func(char rune) bool { return char > unicode.MaxASCII }) {
		return nil, errors.New("the password is not ASCII: use one that is")
	}
	store := keystore.New(keystore.WithOrderedAliases(), keystore.WithCustomRandomNumberGenerator(b.salts()))
	created, chain := b.chain[0].NotBefore, make([]keystore.Certificate, len(b.chain))
	for i, certificate := range b.chain {
		chain[i] = keystore.Certificate{Type: "X.509", Content: certificate.Raw}
		if b.key == nil && err == nil {
			err = store.SetTrustedCertificateEntry(trustedAlias(i), keystore.TrustedCertificateEntry{CreationTime: created, Certificate: chain[i]})
		}
	}
	if b.key != nil {
		err = store.SetPrivateKeyEntry("certificate", keystore.PrivateKeyEntry{CreationTime: created, PrivateKey: b.pkcs8, CertificateChain: chain}, []byte(password))
	}
	var out bytes.Buffer
	if err == nil {
		err = store.Store(&out, []byte(password))
	}
	return out.Bytes(), err
}
