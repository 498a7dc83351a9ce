// Package engine lists the endpoints of Vault's secrets engines that keyferry may call. It does no I/O.
package engine

import (
	"errors"
	"strings"
)

// IsParameter reports whether any endpoint takes a parameter of this name.
func IsParameter(name string) bool { return name == "ttl" || name == "common_name" }

// Check says why a path with these parameters, which are a URL's query, is no endpoint of any engine wherever that is mounted.
func Check(path, parameters string) error {
	if !strings.Contains(path, "/creds/") && !strings.Contains(path, "/issue/") {
		return errors.New("this is no endpoint that keyferry calls")
	}
	return nil
}
