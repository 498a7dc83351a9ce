package expr

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/crypto/blowfish" //nolint:staticcheck // bcrypt is made of it, and x/crypto/bcrypt takes no salt.
)

const (
	bcryptCost = 10
	bcryptWork = 2 * MaxValueSize
	// maxPassword is where bcrypt stops reading.
	maxPassword = 72
)

var (
	bcryptEncoding = base64.NewEncoding("./ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789").WithPadding(base64.NoPadding)

	// hashes spares the reconciler, which computes a workload's values at each look. It holds no password.
	hashes, _ = lru.New[[sha256.Size]byte, string](16 << 10)
	hashesKey = []byte(rand.Text())
)

func bcrypt(in input) (string, error) {
	in.evaluator.current.hashes++
	return in.evaluator.hash(":"+strconv.Itoa(in.evaluator.current.hashes), in.subject)
}

func htpasswd(in input) (string, error) {
	user := in.arguments[0]
	if user == "" || user[0] == '#' || strings.Contains(user, ":") || strings.ContainsFunc(user, unicode.IsControl) {
		return "", errors.New("the user's name is empty, starts with #, or holds a colon or a line break: change it, or put trim after it")
	}
	hash, err := in.evaluator.hash(user, in.subject)
	return user + ":" + hash, err
}

// hash costs the same whether it is remembered or not, so that no process refuses what another gave.
func (e *Evaluator) hash(label, password string) (string, error) {
	if len(password) > maxPassword || strings.Contains(password, "\x00") {
		return "", errors.New("bcrypt reads at most 72 bytes, and no NUL: use another password")
	}
	if err := e.spendTime(bcryptWork); err != nil {
		return "", err
	}
	salt := saltFor(e.current.value.References, label)
	mac := hmac.New(sha256.New, hashesKey)
	mac.Write(salt)
	mac.Write([]byte(password))
	key := [sha256.Size]byte(mac.Sum(nil))
	if hash, known := hashes.Get(key); known {
		return hash, nil
	}
	release, err := takeTurn(e.Tenant, time.After(slowTimeout))
	if err != nil {
		return "", err
	}
	defer release()
	// Pods that start together wait for the first.
	if hash, known := hashes.Get(key); known {
		return hash, nil
	}
	hash, err := bcryptWithSalt(password, salt)
	if err == nil {
		hashes.Add(key, hash)
	}
	return hash, err
}

// saltFor leaves the password out: a salt is public, so it would let guesses be tested without bcrypt's cost.
// A change here changes every hash, and restarts every workload that has one.
func saltFor(references []Reference, label string) []byte {
	sum := sha256.New()
	for _, ref := range references {
		fmt.Fprintf(sum, "%s\x00%s\x00%s\x00", ref.Source, ref.Path, ref.Field)
	}
	sum.Write([]byte(label))
	return sum.Sum(nil)[:16]
}

func bcryptWithSalt(password string, salt []byte) (string, error) {
	key := []byte(password + "\x00")
	cipher, err := blowfish.NewSaltedCipher(key, salt)
	if err != nil {
		return "", err
	}
	for range 1 << bcryptCost {
		blowfish.ExpandKey(key, cipher)
		blowfish.ExpandKey(salt, cipher)
	}
	text := []byte("OrpheanBeholderScryDoubt")
	for block := range slices.Chunk(text, blowfish.BlockSize) {
		for range 64 {
			cipher.Encrypt(block, block)
		}
	}
	return fmt.Sprintf("$2a$%d$%s%s", bcryptCost, bcryptEncoding.EncodeToString(salt), bcryptEncoding.EncodeToString(text[:23])), nil
}
