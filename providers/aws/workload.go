package aws

import (
	"context"
	"crypto/sha256"
	"fmt"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sts"

	"github.com/keyferry/keyferry/providers"
	"github.com/keyferry/keyferry/providers/internal/sessions"
)

// Audience is that of the ServiceAccount tokens that STS takes.
const Audience = "sts.amazonaws.com"

// STS allows no shorter session, and no longer name for one.
const shortestSessionSeconds, longestSessionName = 900, 64

// assumeAsWorkload makes an unsigned call: the token is the only proof.
func (id *identity) assumeAsWorkload(ctx context.Context, as providers.Request) (aws.Credentials, error) {
	output, err := id.sts.AssumeRoleWithWebIdentity(ctx, &sts.AssumeRoleWithWebIdentityInput{
		RoleArn: &as.Role, WebIdentityToken: new(string(as.Token)),
		RoleSessionName: new(sessionName(as.ServiceAccount)), DurationSeconds: new(int32(shortestSessionSeconds)),
	})
	if err != nil {
		return aws.Credentials{}, workloadFailure(as, err)
	}
	return fromSTS(output.Credentials)
}

// sessionName is what CloudTrail shows. No namespace has a dot, and no name has "=", so each ServiceAccount has its own.
func sessionName(account providers.ServiceAccount) string {
	name := account.Namespace + "." + account.Name
	if len(name) <= longestSessionName {
		return name
	}
	sum := sha256.Sum256([]byte(name))
	return fmt.Sprintf("%.27s.%.27s=%x", account.Namespace, account.Name, sum[:4])
}

func workloadFailure(as providers.Request, err error) error {
	var fix string
	class := providers.Denied
	switch code := errorCode(err); {
	case isDenial(err), code == "IDPRejectedClaim":
		fix = fmt.Sprintf("check that the role exists, and that its trust policy allows sts:AssumeRoleWithWebIdentity to the subject %s with the audience %s",
			sessions.Subject(as.ServiceAccount), Audience)
	case code == "InvalidIdentityToken":
		fix = "check that the role's account has an IAM OIDC provider for this cluster's issuer, with the audience " + Audience
	case code == "ExpiredTokenException":
		fix = "its token has expired, so check the clocks of the cluster"
	case code == "RegionDisabledException":
		fix = "activate STS for the source's region in the role's account"
	case code == "IDPCommunicationError":
		class, fix = providers.Unavailable, "check that AWS can reach this cluster's issuer"
	default:
		return classify(stsPeer, err)
	}
	return providers.Errorf(class, "%s did not let the ServiceAccount %q assume the role %q (%s): %s", stsPeer, as.ServiceAccount, as.Role, errorCode(err), fix)
}
