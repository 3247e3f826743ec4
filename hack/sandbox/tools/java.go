package tools

import (
	"context"
	"crypto/sha256"
	"encoding/xml"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
)

// Kafka 4 needs at least this.
const minJava = 17

var javaVersion = regexp.MustCompile(`(?m)^JAVA_VERSION="(\d+)`)

// Java returns the path of a java program that has javac beside it: the machine's if that is new
// enough and comes with Maven, otherwise one from conda-forge.
func Java(ctx context.Context) (string, error) {
	java, _, err := javaAndMaven(ctx)
	return java, err
}

func javaAndMaven(ctx context.Context) (java, mvn string, err error) {
	if java, mvn, ok := machineJava(); ok {
		return java, mvn, nil
	}
	dir, err := jdk.Install(ctx)
	return filepath.Join(dir, "lib", "jvm", "bin", "java"), filepath.Join(dir, "bin", "mvn"), err
}

func machineJava() (java, mvn string, ok bool) {
	mvn, err := exec.LookPath("mvn")
	if err != nil {
		return "", "", false
	}
	javac, err := exec.LookPath("javac")
	if err != nil {
		return "", "", false
	}
	if javac, err = filepath.EvalSymlinks(javac); err != nil {
		return "", "", false
	}
	release, _ := os.ReadFile(filepath.Join(filepath.Dir(javac), "..", "release"))
	match := javaVersion.FindSubmatch(release)
	if match == nil {
		return "", "", false
	}
	version, _ := strconv.Atoi(string(match[1]))
	return filepath.Join(filepath.Dir(javac), "java"), mvn, version >= minJava
}

type pom struct {
	XMLName      xml.Name `xml:"project"`
	ModelVersion string   `xml:"modelVersion"`
	artifact
	Dependencies []artifact `xml:"dependencies>dependency"`
}

type artifact struct {
	Group   string `xml:"groupId"`
	ID      string `xml:"artifactId"`
	Version string `xml:"version"`
}

// Maven is a folder with the jars of the artifacts, given as group:artifact:version, and of all
// that they need at run time.
func Maven(coordinates ...string) Tool {
	sum := sha256.Sum256([]byte(strings.Join(coordinates, " ")))
	return Tool{Name: fmt.Sprintf("jars-%x", sum[:6]), Fill: func(ctx context.Context, dir string) error {
		project := pom{ModelVersion: "4.0.0", artifact: artifact{"dev.waybill", "classpath", "1"}}
		for _, c := range coordinates {
			parts := strings.Split(c, ":")
			if len(parts) != 3 {
				return fmt.Errorf("%q is not of the form group:artifact:version", c)
			}
			project.Dependencies = append(project.Dependencies, artifact{parts[0], parts[1], parts[2]})
		}
		return copyDependencies(ctx, dir, project)
	}}
}

func copyDependencies(ctx context.Context, dir string, project pom) error {
	java, mvn, err := javaAndMaven(ctx)
	if err != nil {
		return err
	}
	text, err := xml.MarshalIndent(project, "", "  ")
	if err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(dir, "pom.xml"), text, 0o644); err != nil {
		return err
	}
	// Maven's local repository is not safe for two processes at once.
	unlock, err := Lock(ctx, filepath.Join(filepath.Dir(dir), "maven.lock"))
	if err != nil {
		return err
	}
	defer unlock()
	cmd := exec.CommandContext(ctx, mvn, "--batch-mode", "--quiet", "-Dmaven.repo.local="+filepath.Join(filepath.Dir(dir), "maven-repository"),
		"org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies",
		"-DincludeScope=runtime", "-DoutputDirectory="+dir)
	cmd.Dir = dir
	cmd.Env = append(os.Environ(), "JAVA_HOME="+filepath.Dir(filepath.Dir(java)),
		"MAVEN_OPTS=-XX:TieredStopAtLevel=1 "+os.Getenv("MAVEN_OPTS"))
	return Download(cmd)
}
