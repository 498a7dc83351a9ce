package expr

import (
	"crypto"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"slices"
	"strings"

	"software.sslmate.com/src/go-pkcs12"
)

// archiveWork is the share of an Evaluator's budget that key derivation stands for.
const archiveWork = MaxValueSize

type archive struct {
	key   crypto.PrivateKey
	chain []*x509.Certificate
	err   error
}

func openArchive(in input) archive {
	if err := in.evaluator.spend(archiveWork); err != nil {
		return archive{err: err}
	}
	opened, err := inTurn(in.evaluator.Tenant, func() (archive, error) { return decodeArchive(in), nil })
	if err != nil {
		return archive{err: err}
	}
	return opened
}

func decodeArchive(in input) archive {
	password := ""
	if len(in.arguments) == 2 {
		password = in.arguments[0]
	}
	key, first, rest, err := pkcs12.DecodeChain([]byte(in.subject), password)
	if errors.Is(err, pkcs12.ErrIncorrectPassword) {
		return archive{err: errors.New("the archive's password is wrong: give it as the first argument")}
	}
	if err != nil {
		return archive{err: errors.New("the value is not a PKCS#12 archive with one key and its certificates: if it is base64, put b64dec first")}
	}
	return archive{key: key, chain: leafFirst(key, append([]*x509.Certificate{first}, rest...))}
}

// leafFirst moves the key's own certificate to the front, where TLS needs it. Some stores put the root there.
func leafFirst(key crypto.PrivateKey, chain []*x509.Certificate) []*x509.Certificate {
	slices.Reverse(chain[:leafOf(key, chain)+1])
	return chain
}

// leafOf is the position of the key's own certificate, or -1.
func leafOf(key crypto.PrivateKey, chain []*x509.Certificate) int {
	signer, isSigner := key.(crypto.Signer)
	return slices.IndexFunc(chain, func(certificate *x509.Certificate) bool {
		public, ok := certificate.PublicKey.(interface{ Equal(crypto.PublicKey) bool })
		return isSigner && ok && public.Equal(signer.Public())
	})
}

func pkcs12Certificates(in input) (string, error) {
	opened := openArchive(in)
	var out strings.Builder
	for _, certificate := range opened.chain {
		out.Write(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Raw}))
	}
	return out.String(), opened.err
}

func pkcs12Key(in input) (string, error) {
	opened := openArchive(in)
	if opened.err != nil {
		return "", opened.err
	}
	der, err := x509.MarshalPKCS8PrivateKey(opened.key)
	if err != nil {
		return "", errors.New("the archive's key is of a kind that has no PKCS#8 form")
	}
	return string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})), nil
}
