package gcp

import (
	"net/http"
	"strings"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/keyferry/keyferry/providers"
	"github.com/keyferry/keyferry/providers/internal/transport"
)

const (
	peer      transport.Peer = "Google Secret Manager"
	iamPeer   transport.Peer = "Google IAM"
	tokenPeer transport.Peer = "Google's token service"
)

// projectFixes are for the reasons why Google refuses every call, whatever IAM allows.
var projectFixes = map[string]string{
	"SERVICE_DISABLED":                "enable secretmanager.googleapis.com in the project",
	"CONSUMER_INVALID":                "check the source's project",
	"BILLING_DISABLED":                "enable billing for the project",
	"ACCESS_TOKEN_SCOPE_INSUFFICIENT": "keyferry has the node's identity, so turn on Workload Identity for its node pool",
	"SECURITY_POLICY_VIOLATED":        "let the cluster through the project's VPC Service Controls perimeter",
}

func reason(err error) string {
	for _, detail := range status.Convert(err).Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok {
			return info.GetReason()
		}
	}
	return ""
}

// isDenial reports whether Google knew the caller, and IAM said no.
func isDenial(err error) bool {
	return status.Code(err) == codes.PermissionDenied && projectFixes[reason(err)] == "" && !isPlainHTTP(err)
}

// isPlainHTTP reports whether gRPC made its status up from a reply that was not gRPC, such as a proxy's.
func isPlainHTTP(err error) bool {
	return strings.Contains(status.Convert(err).Message(), "unexpected HTTP status code")
}

// classify handles the failures that mean the same whatever the call. Google's messages are not passed on, as they name accounts.
func classify(err error) error {
	refusal, fromGRPC := status.FromError(err)
	if err == nil || !fromGRPC {
		return peer.Failure(err)
	}
	if fix := projectFixes[reason(err)]; fix != "" {
		return providers.Errorf(providers.Denied, "%s refuses every call (%s): %s", peer, reason(err), fix)
	}
	switch refusal.Code() {
	case codes.Unauthenticated:
		return peer.Status(http.StatusUnauthorized, nil)
	case codes.PermissionDenied:
		return peer.Status(http.StatusForbidden, nil)
	case codes.ResourceExhausted:
		// gRPC gives its own limit the code of Google's quotas.
		if strings.Contains(refusal.Message(), "larger than max") {
			return peer.TooLarge(transport.MaxReplySize)
		}
		return peer.Throttled(nil)
	case codes.DeadlineExceeded, codes.Canceled:
		return peer.Silent()
	case codes.InvalidArgument, codes.NotFound, codes.FailedPrecondition, codes.Unimplemented:
		return providers.Errorf(providers.Invalid, "%s refused the request (%s): check the version, and the source's project, location and endpoint", peer, refusal.Code())
	case codes.Unavailable:
		// gRPC keeps only the text of a failure to connect.
		if strings.Contains(refusal.Message(), "failed to verify certificate") {
			return peer.Untrusted()
		}
		return peer.Unreachable()
	}
	return providers.Errorf(providers.Unavailable, "%s gave no usable answer (%s): check its health, and any proxy on the way", peer, refusal.Code())
}
