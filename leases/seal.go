package leases

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"encoding/json"

	utilruntime "k8s.io/apimachinery/pkg/util/runtime"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/providers"
	"github.com/keyferry/keyferry/resolve/digest"
)

// ErrKeyLost is NotFound, since nothing can be done with such a lease ever again.
var ErrKeyLost = providers.Errorf(providers.NotFound, "keyferry's key has been replaced, so its lease can be neither renewed nor revoked, and ends with its term")

// A storedLease is stored, so fields may be added but never changed.
type storedLease struct {
	Token     string `json:"token"`
	ID        string `json:"id,omitempty"`
	Renewable bool   `json:"renewable,omitempty"`
}

// cipherFor has a key for this one value, so its lease opens for no other holder, reference or store.
func cipherFor(key digest.Key, holder v1alpha1.Holder, value v1alpha1.IssuedValue) cipher.AEAD {
	purpose, err := json.Marshal([]string{"lease", holder.String(), string(holder.UID), value.ID, value.Reference, value.Identity})
	utilruntime.Must(err)
	derived, err := hkdf.Key(sha256.New, key.Secret, nil, string(purpose), 32)
	utilruntime.Must(err)
	block, err := aes.NewCipher(derived)
	utilruntime.Must(err)
	sealer, err := cipher.NewGCMWithRandomNonce(block)
	utilruntime.Must(err)
	return sealer
}

func seal(key digest.Key, holder v1alpha1.Holder, value v1alpha1.IssuedValue, lease providers.Lease) []byte {
	text, err := json.Marshal(storedLease{string(lease.Token), string(lease.ID), lease.Renewable})
	utilruntime.Must(err)
	return cipherFor(key, holder, value).Seal(nil, nil, text, nil)
}

// Open decrypts a value's lease, or returns ErrKeyLost.
func Open(key digest.Key, holder v1alpha1.Holder, value v1alpha1.IssuedValue) (providers.Lease, error) {
	var stored storedLease
	text, err := cipherFor(key, holder, value).Open(nil, nil, value.Lease, nil)
	if err != nil || json.Unmarshal(text, &stored) != nil {
		return providers.Lease{}, ErrKeyLost
	}
	return providers.Lease{Token: providers.Token(stored.Token), ID: providers.Token(stored.ID), Renewable: stored.Renewable}, nil
}
