package relay

import "github.com/waybill-operator/waybill/internal/relayspec"

func modeFor(relayspec.Config) mode { return &pollMode{} }

func encoderFor(*Session) encoder { return nil }
