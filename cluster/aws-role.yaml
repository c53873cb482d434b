# The role of aws.yaml's nodes. Ray's own gives workers no access to a bucket. Create it once:
#   aws cloudformation deploy --stack-name calib --template-file cluster/aws-role.yaml \
#     --capabilities CAPABILITY_NAMED_IAM --parameter-overrides Bucket=MY-BUCKET
Parameters:
  Bucket: {Type: String}

Resources:
  Role:
    Type: AWS::IAM::Role
    Properties:
      RoleName: calib
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Principal: {Service: ec2.amazonaws.com}, Action: "sts:AssumeRole"}
      ManagedPolicyArns: ["arn:aws:iam::aws:policy/AmazonEC2FullAccess"]  # the head starts and ends workers
      Policies:
        - PolicyName: calib
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: "s3:*"
                Resource:
                  - "Fn::Sub": "arn:aws:s3:::${Bucket}"
                  - "Fn::Sub": "arn:aws:s3:::${Bucket}/*"
              - Effect: Allow
                Action: "iam:PassRole"
                Resource: {"Fn::Sub": "arn:aws:iam::${AWS::AccountId}:role/calib"}
              - Effect: Allow
                Action: "ssm:GetParameters"
                Resource: "arn:aws:ssm:*::parameter/aws/service/deeplearning/*"
  Profile:
    Type: AWS::IAM::InstanceProfile
    Properties:
      InstanceProfileName: calib
      Roles: [{Ref: Role}]
