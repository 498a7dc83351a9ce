package vault

import (
	"cmp"
	"net/http"
	"regexp"
	"strings"

	"github.com/keyferry/keyferry/providers"
	"github.com/keyferry/keyferry/providers/vault/engine"
)

// When an engine fails, Vault quotes whatever it was told: SQL, user names, addresses and lease IDs.
// So of such a message only a part that one of these patterns matches is passed on.
var (
	// settingCause is one that lasts until a setting in Vault changes.
	settingCause = regexp.MustCompile(`could not find role with name "[\w.@/-]+"|role ["']?[\w.@/-]+["']? (does not exist|no longer exists)|` +
		`"[\w.@/-]+" is not an allowed role|failed to find entry for connection|policies have changed|lease is not renewable`)
	sqlState = regexp.MustCompile(`SQLSTATE [0-9A-Z]{5}`)
	// Some engines answer 400 when the system behind them is down.
	outageCause = regexp.MustCompile(`connection refused|connection reset|no such host|i/o timeout|deadline exceeded|send request failed|dial tcp`)
	unknownRole = regexp.MustCompile(`^unknown role`)
)

// reason is Vault's errors on one line.
func (r reply) reason() string {
	return strings.Join(strings.Fields(strings.Join(r.Errors, "; ")), " ")
}

// engineRefusal explains anything but a 200 from an endpoint. err is what came with the reply.
func engineRefusal(r reply, err error, token string, request providers.Request, endpoint engine.Endpoint) error {
	reason := strings.ReplaceAll(r.reason(), token, "[redacted]")
	isAbsent := r.status == http.StatusNotFound && reason == "" || r.status == http.StatusBadRequest && unknownRole.MatchString(reason)
	switch {
	case r.status == http.StatusInternalServerError && reason != "", r.status == http.StatusBadRequest && outageCause.MatchString(reason):
		return engineFailure(r, "serve "+request.Path)
	case err != nil:
		return err
	case r.tokenIsGone():
		return providers.Errorf(providers.Denied, "the token of %s ended before it could be used for %q: raise the role's token_ttl if this repeats", roleOf(request), request.Path)
	case r.status == http.StatusForbidden:
		return right{request.Path, endpoint.Capability()}.missing(roleOf(request))
	case isAbsent && endpoint.Kind != engine.Issued:
		return providers.Errorf(providers.NotFound, "Vault has nothing at %q: check the path, or create the role", request.Path)
	}
	return providers.Errorf(providers.Invalid, "Vault refused %q (%.300s): correct the reference, or the engine's settings in Vault",
		request.Path, cmp.Or(reason, "there is no such role"))
}

// engineFailure explains a reply whose text is not safe to show.
func engineFailure(r reply, task string) error {
	if cause := settingCause.FindString(r.reason()); cause != "" {
		return providers.Errorf(providers.Invalid, "Vault refused to %s (%s): restore that setting in Vault", task, cause)
	}
	if state := sqlState.FindString(r.reason()); state != "" {
		task += " (" + state + ")"
	}
	return providers.Errorf(providers.Unavailable,
		"Vault failed to %s: check that the database or service behind it is up and takes the role's settings. Vault's server log or audit log has the cause", task)
}
