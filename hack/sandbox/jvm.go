package sandbox

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/waybill-operator/waybill/hack/sandbox/tools"
)

// FrugalJVM holds the flags that make a JVM cheap to start and to leave idle, at the cost of its
// top speed.
var FrugalJVM = []string{"-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-Xms128m", "-Xmx768m"}

// kafkaClasspath returns the start of a command line that runs one of Kafka's classes.
func kafkaClasspath(ctx context.Context) ([]string, error) {
	java, err := tools.Java(ctx)
	if err != nil {
		return nil, err
	}
	jars, err := tools.Kafka.Install(ctx)
	if err != nil {
		return nil, err
	}
	return []string{
		java, "-cp", filepath.Join(jars, "*"),
		"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-Dorg.slf4j.simpleLogger.showDateTime=true",
		"-Dorg.slf4j.simpleLogger.dateTimeFormat=HH:mm:ss.SSS",
	}, nil
}

// kafkaJVM returns the command line of a broker, up to its main class.
func kafkaJVM(ctx context.Context, fullSpeed bool) ([]string, error) {
	jvm, err := kafkaClasspath(ctx)
	if err != nil {
		return nil, err
	}
	if fullSpeed {
		// These are the settings of Kafka's own start script.
		return append(jvm, "-Xms1g", "-Xmx1g", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20",
			"-XX:InitiatingHeapOccupancyPercent=35", "-XX:MaxInlineLevel=15"), nil
	}
	jvm = append(jvm, FrugalJVM...)
	dir, err := classArchive(jvm).Install(ctx)
	if err != nil {
		return nil, err
	}
	return append(jvm, "-XX:SharedArchiveFile="+filepath.Join(dir, "classes.jsa")), nil
}

// classArchive holds the classes that a broker loads as it starts, parsed and verified. It is
// recorded from one short run. A JVM ignores an archive that another version wrote.
func classArchive(jvm []string) tools.Tool {
	sum := sha256.Sum256(fmt.Append(nil, jvm))
	return tools.Tool{Name: fmt.Sprintf("kafka-classes-%x", sum[:6]), Fill: func(ctx context.Context, dir string) error {
		scratch := filepath.Join(dir, "scratch")
		record := slices.Concat(jvm, []string{"-XX:ArchiveClassesAtExit=" + filepath.Join(dir, "classes.jsa")})
		k, err := startKafka(ctx, scratch, KafkaConfig{}, record)
		if err != nil {
			return err
		}
		if err := k.Nodes[0].Stop(); err != nil {
			return err
		}
		return os.RemoveAll(scratch)
	}}
}
